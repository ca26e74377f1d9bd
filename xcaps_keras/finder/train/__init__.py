"""Training a finder from a nodule table and whole scans."""
