// The reasons that errors carry for programs to test, as WithReason and ReasonOf in
// gruve/tensor/status.h take and give them. docs/api.md promises these values.

#ifndef GRUVE_BASE_ERROR_REASONS_H_
#define GRUVE_BASE_ERROR_REASONS_H_

namespace gruve {

// RESOURCE_EXHAUSTED: the server is too busy now, and the same request can succeed later.
inline constexpr char kReasonOverloaded[] = "OVERLOADED";
// NOT_FOUND: the shared store has no record of the session, so no replica has it.
inline constexpr char kReasonUnknownToStore[] = "UNKNOWN_TO_STORE";
// FAILED_PRECONDITION: the session has ended.
inline constexpr char kReasonSessionClosed[] = "SESSION_CLOSED";
inline constexpr char kReasonSessionExpired[] = "SESSION_EXPIRED";
// The session is open, but its stored record is damaged, or does not fit a model of this server.
inline constexpr char kReasonRecordUnusable[] = "RECORD_UNUSABLE";

// The trailer in which the reason of a failed gRPC call travels.
inline constexpr char kReasonTrailer[] = "gruve-reason";

}  // namespace gruve

#endif  // GRUVE_BASE_ERROR_REASONS_H_
