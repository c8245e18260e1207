"""OME-XML for an output that is derived from one image of an OME-TIFF file."""

import uuid
from typing import Any
from xml.etree import ElementTree

import numpy as np

_PIXEL_TYPES = {
    **{name: name for name in ("int8", "int16", "int32", "uint8", "uint16", "uint32")},
    "float32": "float",
    "float64": "double",
    "complex64": "complex",
    "complex128": "double-complex",
}


class OmeDocument:
    """The OME-XML of the file `file_name`, and the image that is stored at IFD `ifd_index`."""

    def __init__(self, xml: str, file_name: str, ifd_index: int) -> None:
        self._root = ElementTree.fromstring(xml)
        self._namespace = self._root.tag.removesuffix("OME")
        self._file_name = file_name
        self._image = next(
            image
            for image in self._root.iterfind("{*}Image")
            for tiff_data in image.iterfind("{*}Pixels/{*}TiffData")
            if self._is_in_this_file(tiff_data) and int(tiff_data.get("IFD", 0)) == ifd_index
        )
        (self._pixels,) = self._image.iterfind("{*}Pixels")

    def has_other_files(self) -> bool:
        return not all(map(self._is_in_this_file, self._root.iterfind(".//{*}TiffData")))

    def set_pixel_type(self, dtype: np.dtype[Any]) -> None:
        if dtype.name not in _PIXEL_TYPES:
            raise ValueError(f"OME-TIFF has no pixel type for {dtype.name}; use .zarr or .npy")
        self._pixels.set("Type", _PIXEL_TYPES[dtype.name])
        # The kernel's results may use more bits than the detector did.
        if "SignificantBits" in self._pixels.attrib:
            self._pixels.set("SignificantBits", str(8 * dtype.itemsize))

    def extract_image(self, plane_count: int) -> None:
        """Describe a new file that holds only this image, in its first `plane_count` IFDs."""
        self._root.set("UUID", uuid.uuid4().urn)
        for image in self._root.findall("{*}Image"):
            if image is not self._image:
                self._root.remove(image)
        for parent in list(self._root.iter()):
            for reference in parent.findall("{*}ImageRef"):
                if reference.get("ID") != self._image.get("ID"):
                    parent.remove(reference)
        first, *others = self._pixels.findall("{*}TiffData")
        for tiff_data in others:
            self._pixels.remove(tiff_data)
        first.clear()
        first.attrib.update(IFD="0", PlaneCount=str(plane_count))

    def encode_xml(self) -> bytes:
        # Readers match unprefixed element names, such as the final "OME>".
        ElementTree.register_namespace("", self._namespace.strip("{}"))
        encoded: bytes = ElementTree.tostring(self._root, "UTF-8", xml_declaration=True)
        return encoded

    def _is_in_this_file(self, tiff_data: ElementTree.Element) -> bool:
        reference = tiff_data.find("{*}UUID")
        if reference is None:
            return True
        if own_uuid := self._root.get("UUID"):
            return (reference.text or "").strip().lower() == own_uuid.strip().lower()
        return reference.get("FileName", "").lower() == self._file_name.lower()
