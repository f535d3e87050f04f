"""The package as installed, outside the checkout."""

import subprocess
import sys
import zipfile

from tests.support.product import KFP_LOAD, ROOT


def test_the_wheel_holds_all_that_a_test_needs(product, tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path / "dist", ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    env = {"PYTHONPATH": str(tmp_path / "site")}
    test = product.spawn(*KFP_LOAD, "run", "smoke", "-t", 1, "--results", "{results}", env=env).ends_with(0)
    assert test.result["scenario"]["path"].startswith(env["PYTHONPATH"])
    assert (test.results / "report.html").exists()
