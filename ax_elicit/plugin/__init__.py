"""The Ax plugin, and the only place that touches Ax's private names."""
