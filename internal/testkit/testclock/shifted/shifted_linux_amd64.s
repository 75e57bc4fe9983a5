#include "textflag.h"

GLOBL kernelClock<>(SB), NOPTR, $8
GLOBL offset<>(SB), NOPTR, $8

// func install(seconds *int64) bool
TEXT ·install(SB), NOSPLIT, $0-9
	MOVQ  seconds+0(FP), AX
	MOVQ  AX, offset<>(SB)
	MOVQ  runtime·vdsoClockgettimeSym(SB), AX
	MOVQ  AX, kernelClock<>(SB)
	TESTQ AX, AX
	SETNE ret+8(FP)
	JEQ   done
	LEAQ  shiftedClock<>(SB), AX
	MOVQ  AX, runtime·vdsoClockgettimeSym(SB)

done:
	RET

// shiftedClock is called as C's clock_gettime is: DI says which clock, and SI points at a timespec.
TEXT shiftedClock<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ  kernelClock<>(SB), AX
	TESTL DI, DI // CLOCK_REALTIME is 0
	JEQ   wall
	JMP   AX

wall:
	PUSHQ SI // this also aligns the stack for the call
	CALL  AX
	POPQ  SI
	MOVQ  offset<>(SB), DX
	MOVQ  (DX), DX
	ADDQ  DX, (SI)
	RET
