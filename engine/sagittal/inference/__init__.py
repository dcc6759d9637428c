"""Models, their files, and the pipeline that runs their stages."""
