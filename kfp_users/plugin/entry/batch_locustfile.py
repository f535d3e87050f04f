"""What `kfp-load batch` gives to Locust."""

import os
from pathlib import Path

from kfp_users import RunSubmitter
from kfp_users.plugin.batch import BatchRecorder

__all__ = ["RunSubmitter"]

BatchRecorder(Path(os.environ["KFP_LOAD_BATCH"]))
