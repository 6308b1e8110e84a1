"""The experiments. Each is one module; `contract` says what it offers."""
