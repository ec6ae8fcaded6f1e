"""The devices of a Dask cluster's workers. See `docs/clusters.md`."""

import sys

from tensorspan.backend import Backend, Cluster, Device, hookimpl
from tensorspan.errors import UnavailableError


class DaskBackend(Backend):
    name = "dask"

    def devices(self) -> list[Device]:
        return []

    def connect(self, target: object) -> Cluster | None:
        if not _is_dasks(target):
            return None
        try:
            from tensorspan_dask.cluster import connect
        except ImportError as error:
            raise UnavailableError(
                f"a cluster needs Dask, from `pip install distributed`: {error}"
            ) from error
        return connect(target)


def _is_dasks(target: object) -> bool:
    if isinstance(target, str):
        return target.startswith(("tcp://", "tls://"))
    # Whoever has a client has imported Dask already.
    dask = sys.modules.get("distributed")
    return dask is not None and isinstance(target, dask.Client | dask.deploy.Cluster)


@hookimpl
def tensorspan_backend() -> Backend:
    return DaskBackend()
