"""The campaign: one shard for each worker and backend. A new finding fails its shard."""

from fusecheck.campaign_tests import test_campaign

__all__ = ["test_campaign"]
