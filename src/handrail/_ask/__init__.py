"""Asking a model until its reply meets a contract."""
