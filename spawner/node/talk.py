"""The job's requests to the hub, and to the server that it runs."""

import http.client
import json
import os
import ssl
from typing import Any
from urllib.parse import urlsplit

_SECONDS = 20


def request(url: str, body: dict[str, Any] | None = None) -> tuple[int, bytes]:
    """The status, which is 0 if there was no answer, and the body. A site's proxy is not used."""
    parts = urlsplit(url)
    if parts.scheme == "https":
        context = ssl.create_default_context(cafile=os.environ.get("JUPYTERHUB_SSL_CLIENT_CA"))
        if certificate := os.environ.get("JUPYTERHUB_SSL_CERTFILE"):
            context.load_cert_chain(certificate, os.environ.get("JUPYTERHUB_SSL_KEYFILE"))
        link: Any = http.client.HTTPSConnection(parts.netloc, timeout=_SECONDS, context=context)
    else:
        link = http.client.HTTPConnection(parts.netloc, timeout=_SECONDS)
    headers = {"Authorization": f"token {os.environ['JUPYTERHUB_API_TOKEN']}"}
    try:
        data = None if body is None else json.dumps(body)
        link.request(
            "POST" if data else "GET", f"{parts.path}?{parts.query}".rstrip("?"), data, headers
        )
        response = link.getresponse()
        return response.status, response.read()
    except (OSError, http.client.HTTPException) as error:
        return 0, str(error).encode()
    finally:
        link.close()


def tell_hub(**news: Any) -> tuple[int, bytes]:
    return request(f"{os.environ['JUPYTERHUB_API_URL'].rstrip('/')}/gpulab/server", news)
