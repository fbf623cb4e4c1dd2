"""Compare two of n3fit's output folders, without n3fit."""

from n3check.folders.folder import is_fit_folder
from n3check.folders.pair import compare_folders

__all__ = ["compare_folders", "is_fit_folder"]
