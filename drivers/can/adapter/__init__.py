"""The process that holds a python-can bus for the loop, since python-can may block."""
