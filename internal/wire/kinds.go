package wire

// The kinds of frame. They are on the wire, so a new one takes the next number.
const (
	kindProblem Kind = iota + 1
	kindPing
	kindPong
	kindHello
	kindWelcome
	kindReport
	kindAction
	kindAsk
	kindSynced
	kindResult
	kindJournalled
	kindAck
	kindPipe
	kindSend
	kindWatch
	kindLeave
	kindAccepted
	kindEnded
	kindRead
	kindOutput
	kindDocument
	kindHolding
	kindStarted
	kindWitness
	kindRevocations
	kindAskRevocations
	kindBeat
	kindAlive
	kindTraffic
)

// The frames that each end of each stream expects.
var (
	FromBot = Expect(Of[Ping], Of[Pong], Of[Hello], Of[Report], Of[Result], Of[Journalled], Of[Holding], Of[Witness], Of[Revocations],
		Of[Beat], Of[Alive], Of[Traffic])
	ToBot = Expect(Of[Ping], Of[Pong], Of[Problem], Of[Welcome], Of[Action], Of[Ask], Of[Synced], Of[Ack], Of[Pipe], Of[Document],
		Of[Revocations], Of[AskRevocations])
	FromCaller  = Expect(Of[Ping], Of[Pong], Of[Send], Of[Watch], Of[Leave])
	ToCaller    = Expect(Of[Ping], Of[Pong], Of[Problem], Of[Accepted], Of[Started], Of[Ended])
	OutputKinds = Expect(Of[Problem], Of[Read], Of[Output])
)
