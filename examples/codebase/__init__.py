"""An analyst for a directory of source code."""
