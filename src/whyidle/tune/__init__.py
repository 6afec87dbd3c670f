"""Tries fixes in short trials, and hands back the ones that pay."""
