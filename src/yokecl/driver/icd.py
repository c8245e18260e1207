"""Tells the OpenCL loader about the runtime that the `cpu` extra installs."""

import os
import site
import sys


def register_wheel_runtime() -> None:
    """Name Intel's CPU runtime to the loader, which reads the name at its first platform query.

    The wheel's own .icd file holds a path that does not exist. A user who narrows the loader's
    search with OCL_ICD_VENDORS gets just what that names.
    """
    if os.environ.get("OCL_ICD_FILENAMES") == "":  # ocl-icd overruns its heap on an empty list.
        del os.environ["OCL_ICD_FILENAMES"]
    if "OCL_ICD_VENDORS" in os.environ:
        return
    named = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]
    for prefix in (sys.prefix, site.getuserbase()):
        library = os.path.join(prefix, "lib", "libintelocl.so")
        if os.path.exists(library):
            if library not in named:
                os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join([*named, library])
            return
