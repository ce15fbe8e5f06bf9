//! What every controller needs: leader election, HTTPS endpoints and logs.
