"""Starts a Ray that keeps to this machine: its ports are on loopback, and it calls no other host.

Ray has no settings for this, so three of its names are replaced. If a release drops one, the start
fails, and does not go on unprotected.
"""

import os
from typing import Any
from unittest import mock

import ray
from ray._common import tls_utils
from ray._private import node, ray_constants

from ferrule._errors import InvalidArgument


def start(**options: Any) -> None:
    """`options` are those of `ray.init`."""
    environment = options.get("runtime_env") or {}
    if options.get("include_dashboard") or "worker_process_setup_hook" in environment:
        raise InvalidArgument(
            "a Ray that keeps to this machine has no dashboard, and a worker_process_setup_hook of "
            "its own: for either, call ray.init() first"
        )
    hook = f"{__name__}.{prepare_worker.__name__}"
    options["runtime_env"] = {**environment, "worker_process_setup_hook": hook}
    # Where Ray finds a TPU, it asks Google's metadata service about it.
    options["resources"] = {"TPU": 0, **(options.get("resources") or {})}

    # The node's address becomes 127.0.0.1, on Linux too, and Ray's servers listen there alone.
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    with (
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # Read from it at import.
        # The dashboard's process asks three clouds where it is, even with the dashboard off.
        mock.patch.object(node.Node, "start_api_server"),
    ):
        ray.init("local", **options)


def prepare_worker() -> None:
    """Runs first in each worker. A Serve replica would open a gRPC port on every interface."""
    add_port = tls_utils.add_port_to_grpc_server
    tls_utils.add_port_to_grpc_server = lambda server, address: add_port(
        server, address.replace("[::]", "127.0.0.1")
    )
