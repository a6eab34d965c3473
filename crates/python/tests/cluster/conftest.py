"""A Ray cluster of two nodes on loopback, which contacts no other host."""

import os
import tempfile
from pathlib import Path

import pytest

HOME = tempfile.TemporaryDirectory(prefix="ray")
# Ray reads these when it is imported.
os.environ |= {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Even then it would report that the statistics are off.
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",
    # Otherwise it listens on every interface, and finds its own address by way of a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # On a busy machine, a replica that is slow to tell its load would be passed over.
    "RAY_SERVE_QUEUE_LENGTH_RESPONSE_DEADLINE_S": "60",
    "RAY_SERVE_MAX_QUEUE_LENGTH_RESPONSE_DEADLINE_S": "60",
    "HOME": HOME.name,
    "RAY_TMPDIR": HOME.name,
    "HF_HUB_OFFLINE": "1",
}
# Without this file it asks the clouds' metadata services where it is, whatever the switches say.
Path(HOME.name, "ray_bootstrap_config.yaml").write_text("{}")


@pytest.fixture(scope="session", autouse=True)
def cluster():
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        # With one core each, two replicas have to be on different nodes.
        for _ in range(2):
            cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False, no_monitor=True)
        ray.init(address=cluster.address)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()
        HOME.cleanup()
