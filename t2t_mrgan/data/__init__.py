"""Problems, records and batches."""
