//! Files and dumps to objects, with the API server's defaults and validation.
