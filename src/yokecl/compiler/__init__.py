"""From OpenCL C source to access relations and to the OpenCL C that drivers compile."""
