// Makes `Date` work in the workflow's zone instead of the process's. It takes the zone's table of offsets.
// A "wall" time is the milliseconds at which a UTC clock would show what the local clock does.
(offsets) => {
  const Native = Date;
  const DAY = 86400000;
  const pad = (number, width = 2) => String(number).padStart(width, "0");

  function offsetAt(time) {
    let low = 0;
    for (let high = offsets.length; high - low > 1; ) {
      const middle = (low + high) >> 1;
      if (offsets[middle][0] <= time) low = middle;
      else high = middle;
    }
    return offsets[low][1];
  }

  // A time that the clock skips or shows twice is read with the offset from before the change.
  function fromWall(wall) {
    const before = offsetAt(wall - DAY), after = offsetAt(wall + DAY);
    return wall - (offsetAt(wall - before) !== before && offsetAt(wall - after) === after ? after : before);
  }

  function offsetText(offset, separator) {
    const minutes = Math.abs(Math.round(offset / 60000));
    return (offset < 0 ? "-" : "+") + pad(Math.floor(minutes / 60)) + separator + pad(minutes % 60);
  }

  function parse(text) {
    text = String(text).trim();
    if (/^\d{4}(-\d\d){0,2}$|(Z|GMT|UTC|:\d\d(\.\d+)? ?[+-]\d\d:?\d\d|GMT[+-]\d{4}.*)$/.test(text)) return Native.parse(text);
    return fromWall(Native.parse(text + (/^\d{4}-\d\d-\d\dT/.test(text) ? "Z" : " GMT")));
  }

  const wallOf = (date) => new Native(date.getTime() + offsetAt(date.getTime()));
  const methods = Native.prototype;
  for (const field of ["FullYear", "Month", "Date", "Day", "Hours", "Minutes", "Seconds"]) {
    methods["get" + field] = function () { return wallOf(this)["getUTC" + field](); };
    if (field === "Day") continue;
    methods["set" + field] = function (...values) {
      return this.setTime(fromWall(wallOf(this)["setUTC" + field](...values)));
    };
  }
  methods.getTimezoneOffset = function () { return 0 - offsetAt(this.getTime()) / 60000; };
  methods.toDateString = function () {
    const [weekday, day, month, year] = wallOf(this).toUTCString().split(/,? /);
    return isNaN(this) ? "Invalid Date" : `${weekday} ${month} ${day} ${year}`;
  };
  methods.toTimeString = function () {
    return isNaN(this) ? "Invalid Date" : `${wallOf(this).toUTCString().slice(-12)}${offsetText(offsetAt(this.getTime()), "")}`;
  };
  methods.toString = function () { return isNaN(this) ? "Invalid Date" : `${this.toDateString()} ${this.toTimeString()}`; };

  function Zoned(...values) {
    if (!new.target) return new Native().toString();
    if (values.length > 1) return new Native(fromWall(Native.UTC(...values)));
    return typeof values[0] === "string" ? new Native(parse(values[0])) : new Native(...values);
  }
  globalThis.Date = Object.assign(Zoned, { prototype: methods, now: Native.now, UTC: Native.UTC, parse });
  return { offsetAt, fromWall, offsetText, pad };
};
