"""The multi-span reader, with spans of the question too and in any order (MUSST, Yang et al.)."""
