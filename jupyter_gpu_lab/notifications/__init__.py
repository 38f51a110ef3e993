"""`--notify`: messages wait in a job's folder until a node or the Jupyter server has sent them."""
