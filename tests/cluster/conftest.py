import pytest

from tests.cluster.chart import Release
from tests.cluster.control_plane import ControlPlane
from tests.support import require_outside_data, wait_for


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    control_plane = ControlPlane(tmp_path_factory.mktemp("cluster"))
    try:
        control_plane.start()
        yield control_plane
    finally:
        control_plane.stop()


@pytest.fixture(scope="session")
def crds(cluster):
    cluster.kubectl("apply", "--server-side", "--recursive", "-f", require_outside_data("crds"))

    def established():
        definitions = cluster.http.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").json()["items"]
        return all(found["status"].get("acceptedNames", {}).get("kind") for found in definitions)

    wait_for(established, "the CRDs")


@pytest.fixture(scope="session")
def new_release(cluster):
    return lambda: Release(cluster, cluster.namespace())


@pytest.fixture
def release(new_release):
    return new_release()
