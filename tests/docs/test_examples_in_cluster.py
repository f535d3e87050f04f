"""The manual's commands that need Kubernetes. Their KFP is the simulator, in a Deployment of KFP's name."""

import pytest

from tests.docs.examples import PAGES, Reader, blocks, commands
from tests.installation.test_changes_in_cluster import namespace  # noqa: F401
from tests.support.product import product  # noqa: F401
from tests.tune.test_in_cluster import site  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.cluster


def in_cluster(page):
    return [command for block in blocks(page) for command in commands(block) if command.needs_cluster]


@pytest.mark.parametrize("page", list(filter(in_cluster, PAGES)), ids=lambda page: page.name)
def test_a_reader_with_a_cluster_can_follow_the_page(request, product, kubeconfig, site, page):
    reader = Reader(
        product,
        site.url,
        KUBECONFIG=kubeconfig,
        CONTEXT=site.cluster[-1],
        NAMESPACE=site.namespace.name,
        IMAGE=request.config.getoption("--image"),
    )
    for command in in_cluster(page):
        reader.type(command)
