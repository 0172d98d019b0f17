"""Models and scenarios that `hil demo` and `hil init` use."""
