"""The job's requests to the hub, and to the server that it runs."""

import http.client
import json
import os
import ssl
from typing import Any, NamedTuple
from urllib.parse import urlsplit

_SECONDS = 20


class Reply(NamedTuple):
    """With no answer, the status is 0 and the body says why."""

    status: int
    body: bytes


def request(url: str, body: dict[str, Any] | None = None) -> Reply:
    """A GET, or with a body a POST. A site's proxy is not used."""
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
        return Reply(response.status, response.read())
    except (OSError, http.client.HTTPException) as error:
        return Reply(0, str(error).encode())
    finally:
        link.close()


def tell_hub(**news: Any) -> Reply:
    return request(f"{os.environ['JUPYTERHUB_API_URL'].rstrip('/')}/gpulab/server", news)
