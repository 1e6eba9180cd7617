"""Read and write table files. Only `endings` can be imported without loading pandas."""
