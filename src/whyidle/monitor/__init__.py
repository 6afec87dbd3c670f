"""Watches a machine as it runs, for `top`. Only `job_ledger` may import numpy, and nothing rich: both start slowly."""
