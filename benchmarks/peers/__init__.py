"""The tools that sparkwide is measured against, each with the best settings found for it."""
