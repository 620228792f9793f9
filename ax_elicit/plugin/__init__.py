"""The Ax plugin. Only `compat` touches Ax's private names."""

# Importing Ax runs our hook, which imports modules of this package. None may be half imported then.
import ax  # noqa: F401
