"""edge-server's app as Ray Serve replicas. serve.yaml says how many, and with which model."""

from ray import serve

from edge_agent.errors import ConfigError
from edge_agent.formats.options import load_settings
from edge_agent.system.access import TOKEN_VARIABLE, read_token
from server_stub.app import Service
from server_stub.config import ServerSettings


@serve.deployment
@serve.ingress()
class EdgeServer:
    def __init__(self, options):
        # One worker, as a replica is given one core, however many its node has.
        settings = load_settings(ServerSettings, {"workers": 1} | options)
        token = read_token(settings.token_file)
        if token is None:
            raise ConfigError(
                f"a cluster is open to the network: set {TOKEN_VARIABLE} on every node "
                "before `ray start`, or give token_file"
            )
        self._service = Service(settings, token)

    def __serve_build_asgi_app__(self):
        return self._service.app

    async def check_health(self):
        if self._service.queue.is_hung:
            raise RuntimeError("the back end hangs")


def build(options):
    """`options` holds the keys of edge-server's configuration file."""
    return EdgeServer.bind(options)
