from emulant.report.results import warnings_of as doubts_of

__all__ = ["doubts_of"]
