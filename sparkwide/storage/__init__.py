"""Reads and writes files on local and remote stores, and makes sure that an output is either complete or absent."""
