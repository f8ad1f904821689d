"""Every array operation as an `Op`, in one file for each family."""
