"""The statistical models: the kernel, the Gaussian process, and the model behind `best`."""
