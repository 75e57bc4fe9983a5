package fleet

// Network is what a machine's owner has said of its line, in bot.yaml.
type Network struct {
	Metered bool  `json:"metered" doc:"Bytes cost money, so the bot trades a little delay for fewer of them."`
	Rate    int64 `json:"rate,omitempty" doc:"The most bulk that may pass each way, in bytes a second. Absent if there is no limit."`
}

// Bytes is what a bot has sent to the relay and received from it, in IP packets.
type Bytes struct {
	Sent     int64 `json:"sent"`
	Received int64 `json:"received"`
}

// Plus returns the sum.
func (b Bytes) Plus(other Bytes) Bytes {
	return Bytes{b.Sent + other.Sent, b.Received + other.Received}
}

// Minus returns the difference.
func (b Bytes) Minus(other Bytes) Bytes {
	return Bytes{b.Sent - other.Sent, b.Received - other.Received}
}

// Both returns the bytes of the two directions together.
func (b Bytes) Both() int64 { return b.Sent + b.Received }

// Traffic is the bytes that a bot has used, as it last counted them.
type Traffic struct {
	Date      string `json:"date" doc:"The day of the count, in UTC by the bot's clock, such as 2027-01-04. It is an earlier one for a bot that is away."`
	Day       Bytes  `json:"day" doc:"On that day."`
	Month     Bytes  `json:"month" doc:"In that day's month."`
	LastMonth Bytes  `json:"last_month" doc:"In the month before."`
}
