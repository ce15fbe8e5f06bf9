//! Configuration files to scheduler profiles.
