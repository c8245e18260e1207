"""The intermediate representation: OpenCL C after preprocessing, typed and immutable."""
