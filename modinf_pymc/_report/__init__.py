"""Self-contained HTML reports of a fit, a comparison, a search and a job."""

from modinf_pymc._report.comparison import write_comparison_report
from modinf_pymc._report.job import job_report

__all__ = ["job_report", "write_comparison_report"]
