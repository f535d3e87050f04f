from tests.support.fake_master import quick_saving

__all__ = ["quick_saving"]
