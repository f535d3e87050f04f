from kfp_users import KfpUser, operation


class Auditor(KfpUser):
    @operation
    def list_failed(self, page_size: int = 20) -> None:
        self.kfp.list_runs(state="FAILED", page_size=page_size)
