"""Models of OpenCL drivers and of hardware that the tests cannot count on having.

A `Machine` stands in for every entry point of `yokecl.driver.api`. Memory, queues and their rules
are modelled; kernels really run, on a CPU runtime. A model shows that yokecl obeys the rules as
they are written here. It says nothing about a real board's speed or its driver's bugs.
"""
