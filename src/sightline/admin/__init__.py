"""Operations on an installation: status, readiness, repair, erasure, validation and `explain`."""
