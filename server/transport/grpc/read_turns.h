// Makes gRPC's connections take turns. Left to itself, gRPC reads one socket until it is empty, and
// a fast sender never lets that happen.

#ifndef GRUVE_TRANSPORT_GRPC_READ_TURNS_H_
#define GRUVE_TRANSPORT_GRPC_READ_TURNS_H_

namespace gruve {

inline constexpr int kBytesAReadTurn = 64 << 10;

// From now on, when gRPC has read about kBytesAReadTurn from one socket on this thread, it polls
// again before it reads more. The thread must call recvmsg only through gRPC.
void TakeReadTurnsOnThisThread();

}  // namespace gruve

#endif  // GRUVE_TRANSPORT_GRPC_READ_TURNS_H_
