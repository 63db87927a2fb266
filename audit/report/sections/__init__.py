"""Each module words one part of the findings as blocks of the document."""
