// Forwards to base/socket.h, for programs that include it by this path.
#ifndef LOCKSTEP_MODEL_SOCKET_H_
#define LOCKSTEP_MODEL_SOCKET_H_

#include "base/socket.h"  // IWYU pragma: export

#endif  // LOCKSTEP_MODEL_SOCKET_H_
