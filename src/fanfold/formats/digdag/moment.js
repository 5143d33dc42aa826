// The part of Moment's interface that workflows use, in the workflow's zone. It takes what date.js gives.
({ offsetAt, fromWall, offsetText, pad }) => {
  const MONTHS = "January February March April May June July August September October November December".split(" ");
  const DAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday".split(" ");
  const FIELDS = ["year", "month", "date", "hour", "minute", "second", "millisecond"];
  const LENGTHS = { millisecond: 1, second: 1e3, minute: 6e4, hour: 36e5 };
  const IN_DAYS = { day: 1, date: 1, week: 7, isoweek: 7 };
  const IN_MONTHS = { month: 1, quarter: 3, year: 12 };
  const LETTERS = {
    y: "year", Q: "quarter", M: "month", w: "week", W: "isoweek", d: "day", D: "date",
    h: "hour", m: "minute", s: "second", ms: "millisecond",
  };
  const LONG = {
    LT: "h:mm A", LTS: "h:mm:ss A", L: "MM/DD/YYYY", LL: "MMMM D, YYYY",
    LLL: "MMMM D, YYYY h:mm A", LLLL: "dddd, MMMM D, YYYY h:mm A",
  };
  const TOKEN = /\[[^\]]*\]|LTS?|L{1,4}|YYYY|YY|GGGG|M{1,4}|Do|D{1,4}|dddd|ddd|dd?|WW?|HH?|hh?|mm?|ss?|S{1,9}|ZZ?|[AaEQXx]/g;
  const ISO = /^(\d{4})(?:-?(\d\d)(?:-?(\d\d)(?:[T ](\d\d)(?::?(\d\d)(?::?(\d\d)(?:[.,](\d+))?)?)? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?)?)?)?$/;

  function unitOf(name) {
    const unit = LETTERS[name] ?? String(name).toLowerCase().replace(/s$/, "");
    if (unit in LENGTHS || unit in IN_DAYS || unit in IN_MONTHS) return unit;
    throw new RangeError(`moment has no unit '${name}'`);
  }

  const daysIn = (year, month) => new Date(Date.UTC(year, month + 1, 0)).getUTCDate();
  const ordinal = (n) => n + ((Math.floor(n / 10) !== 1 && ["th", "st", "nd", "rd"][n % 10]) || "th");

  function readOffset(text) {
    const [, sign, hours, minutes] = /([+-])(\d\d):?(\d\d)?/.exec(text) ?? [];
    return sign ? (sign + "1") * (hours * 60 + Number(minutes ?? 0)) * 6e4 : 0;
  }

  // `offset` is fixed, or null for the workflow's zone.
  function timeOf(fields, offset) {
    const wall = Date.UTC(...fields);
    return offset === null ? fromWall(wall) : wall - offset;
  }

  function checkedTime(fields, offset) {
    const [year, month, date, hour, minute, second] = fields;
    const valid = month >= 0 && month < 12 && date >= 1 && date <= daysIn(year, month);
    return valid && hour <= 24 && minute < 60 && second < 60 ? timeOf(fields, offset) : NaN;
  }

  function parseIso(text, offset) {
    const found = ISO.exec(text.trim());
    if (!found) return offset === null ? Date.parse(text) : Date.parse(text + " GMT");
    const [, year, month = 1, date = 1, hour = 0, minute = 0, second = 0, fraction = "", zone] = found;
    const fields = [year, month - 1, date, hour, minute, second, fraction.padEnd(3, "0").slice(0, 3)].map(Number);
    return checkedTime(fields, zone ? readOffset(zone) : offset);
  }

  function parseFormat(text, format, offset) {
    const read = [];
    let half;
    const take = (pattern) => {
      const found = pattern.exec(text);
      if (found) text = text.slice(found.index + found[0].length);
      return found?.[0];
    };
    for (const token of format.replace(TOKEN, (token) => LONG[token] ?? token).match(TOKEN) ?? []) {
      if (token === "X" || token === "x") return take(/-?\d+(\.\d+)?/) * (token === "X" ? 1000 : 1);
      if (token[0] === "Z") offset = readOffset(take(/Z|[+-]\d\d(:?\d\d)?/));
      else if (token === "A" || token === "a") half = take(/[ap]m/i)?.toLowerCase();
      else if (token.startsWith("MMM")) {
        const name = take(/[a-z]{3,}/i)?.slice(0, 3).toLowerCase();
        read[1] = MONTHS.findIndex((month) => month.toLowerCase().startsWith(name));
      } else if ("YMDHhmsS".includes(token[0])) {
        const digits = take(token === "YYYY" ? /\d{1,4}/ : token[0] === "S" ? /\d+/ : /\d\d?/);
        if (digits === undefined) continue;
        const value = Number(token[0] === "S" ? digits.padEnd(3, "0").slice(0, 3) : digits);
        const century = token === "YY" ? (value > 68 ? 1900 : 2000) : 0;
        read["YMDHmsS".indexOf(token[0].replace("h", "H"))] = value + century - (token[0] === "M");
      }
    }
    if (!read.length) return NaN;
    if (half) read[3] = (read[3] % 12) + (half === "pm" ? 12 : 0);
    // What is larger than all that was read comes from today, and what is smaller starts at its beginning.
    const today = new Moment(Date.now(), offset).toArray();
    const first = Math.min(3, read.findIndex((value) => value !== undefined));
    return checkedTime(FIELDS.map((_, place) => read[place] ?? (place < first ? today[place] : Number(place === 2))), offset);
  }

  function create(value, format, offset) {
    if (value instanceof Moment) return new Moment(value.time, offset ?? value.offset);
    if (value === undefined) return new Moment(Date.now(), offset);
    if (typeof format === "string") return new Moment(parseFormat(String(value), format, offset), offset);
    if (typeof value === "string") return new Moment(parseIso(value, offset), offset);
    if (Array.isArray(value)) return new Moment(checkedTime(FIELDS.map((_, at) => value[at] ?? Number(at === 2)), offset), offset);
    return new Moment(value === null ? NaN : Number(value), offset);
  }

  class Moment {
    constructor(time, offset) { this.time = time; this.offset = offset; }
    shift() { return this.offset ?? offsetAt(this.time); }
    wall() { return new Date(this.time + this.shift()); }
    place(fields) { this.time = timeOf(fields, this.offset); return this; }
    toArray() {
      const wall = this.wall();
      return ["FullYear", "Month", "Date", "Hours", "Minutes", "Seconds", "Milliseconds"].map((name) => wall["getUTC" + name]());
    }

    clone() { return new Moment(this.time, this.offset); }
    isValid() { return !isNaN(this.time); }
    valueOf() { return this.time; }
    unix() { return Math.floor(this.time / 1000); }
    toDate() { return new Date(this.time); }
    toISOString(keepOffset) {
      if (!this.isValid()) return null;
      return keepOffset ? this.format("YYYY-MM-DDTHH:mm:ss.SSSZ") : this.toDate().toISOString();
    }
    toJSON() { return this.toISOString(); }
    toString() { return this.format("ddd MMM DD YYYY HH:mm:ss [GMT]ZZ"); }
    utc(keepClock) { return this.utcOffset(0, keepClock); }
    local() { this.offset = null; return this; }
    utcOffset(value, keepClock) {
      if (value === undefined) return this.shift() / 6e4;
      const fields = this.toArray();
      this.offset = typeof value === "string" ? readOffset(value) : value * (Math.abs(value) < 16 ? 36e5 : 6e4);
      return keepClock ? this.place(fields) : this;
    }

    get(unit) { return this[unitOf(unit)](); }
    set(unit, value) {
      if (typeof unit !== "object") return this[unitOf(unit)](value);
      Object.entries(unit).forEach((pair) => this.set(...pair));
      return this;
    }
    moveTo(value, now, unit) { return value === undefined ? now : this.add(value - now, unit); }
    day(value) {
      const named = DAYS.findIndex((day) => typeof value === "string" && day.toLowerCase().startsWith(value.toLowerCase()));
      return this.moveTo(named < 0 ? value : named, this.wall().getUTCDay(), "day");
    }
    isoWeekday(value) { return this.moveTo(value, this.day() || 7, "day"); }
    quarter(value) { return this.moveTo(value, Math.floor(this.month() / 3) + 1, "quarter"); }
    dayOfYear(value) { return this.moveTo(value, Math.floor((this.wall() - Date.UTC(this.year(), 0)) / 864e5) + 1, "day"); }
    isoWeek(value) { return this.moveTo(value, Math.ceil(this.clone().isoWeekday(4).dayOfYear() / 7), "week"); }
    isoWeekYear() { return this.clone().isoWeekday(4).year(); }
    daysInMonth() { return daysIn(this.year(), this.month()); }

    add(amount, name = "ms", sign = 1) {
      if (typeof amount === "object" && amount !== null) {
        Object.entries(amount).forEach(([unit, each]) => this.add(each, unit, sign));
        return this;
      }
      if (typeof amount === "string" && isNaN(amount)) [amount, name] = [name, amount];
      const unit = unitOf(name), count = sign * amount;
      const whole = (size) => Math.sign(count) * Math.round(Math.abs(count * size));
      if (unit in IN_MONTHS) return this.month(this.month() + whole(IN_MONTHS[unit]));
      if (unit in IN_DAYS) return this.date(this.date() + whole(IN_DAYS[unit]));
      this.time += count * LENGTHS[unit];
      return this;
    }
    subtract(amount, unit) { return this.add(amount, unit, -1); }

    startOf(name) {
      const unit = unitOf(name);
      if (unit in LENGTHS) return this.subtract(((this.wall() % LENGTHS[unit]) + LENGTHS[unit]) % LENGTHS[unit]);
      const [year, month, date] = this.toArray();
      if (unit in IN_MONTHS) return this.place([year, month - (month % IN_MONTHS[unit]), 1]);
      return this.place([year, month, date - ({ week: this.day(), isoweek: this.isoWeekday() - 1 }[unit] ?? 0)]);
    }
    endOf(unit) { return this.startOf(unit).add(1, unit).startOf(unit).subtract(1); }

    diff(value, name = "ms", exact = false) {
      const other = new Moment(moment(value).time, this.offset), unit = unitOf(name);
      let span = (this - other) / LENGTHS[unit];
      if (unit in IN_DAYS) span = (this.wall() - other.wall()) / 864e5 / IN_DAYS[unit];
      if (unit in IN_MONTHS) {
        const months = (other.year() - this.year()) * 12 + other.month() - this.month();
        const near = this.clone().add(months, "month");
        const far = this.clone().add(months + (other < near ? -1 : 1), "month");
        span = -(months + (other - near) / Math.abs(far - near)) / IN_MONTHS[unit];
      }
      return (exact ? span : Math.trunc(span)) + 0;
    }
    isBefore(value, unit = "ms") { return this.clone().endOf(unit) < moment(value); }
    isAfter(value, unit = "ms") { return this.clone().startOf(unit) > moment(value); }
    isSameOrBefore(value, unit = "ms") { return this.clone().startOf(unit) <= moment(value); }
    isSameOrAfter(value, unit = "ms") { return this.clone().endOf(unit) >= moment(value); }
    isSame(value, unit) { return this.isSameOrBefore(value, unit) && this.isSameOrAfter(value, unit); }
    isBetween(from, to, unit) { return this.isAfter(from, unit) && this.isBefore(to, unit); }

    format(format = this.offset === 0 ? "YYYY-MM-DDTHH:mm:ss[Z]" : "YYYY-MM-DDTHH:mm:ssZ") {
      if (!this.isValid()) return "Invalid date";
      const [year, month, date, hour, minute, second, millisecond] = this.toArray();
      return format.replace(TOKEN, (token) => {
        const width = token.length, name = (full) => (width === 4 ? full : full.slice(0, width));
        if (token in LONG) return this.format(LONG[token]);
        switch (token[0]) {
          case "[": return token.slice(1, -1);
          case "Y": return pad(year, 4).slice(-width);
          case "G": return this.isoWeekYear();
          case "Q": return this.quarter();
          case "M": return width > 2 ? name(MONTHS[month]) : pad(month + 1, width);
          case "W": return pad(this.isoWeek(), width);
          case "D": return token === "Do" ? ordinal(date) : width > 2 ? pad(this.dayOfYear(), width === 4 ? 3 : 1) : pad(date, width);
          case "d": return width > 1 ? name(DAYS[this.day()]) : this.day();
          case "E": return this.isoWeekday();
          case "H": return pad(hour, width);
          case "h": return pad(hour % 12 || 12, width);
          case "A": return hour < 12 ? "AM" : "PM";
          case "a": return hour < 12 ? "am" : "pm";
          case "m": return pad(minute, width);
          case "s": return pad(second, width);
          case "S": return pad(millisecond, 3).padEnd(width, "0").slice(0, width);
          case "Z": return offsetText(this.shift(), width === 1 ? ":" : "");
          case "X": return this.unix();
          default: return this.time;
        }
      });
    }
  }

  FIELDS.forEach((field, place) => {
    Moment.prototype[field] = Moment.prototype[field + "s"] = function (value) {
      const fields = this.toArray();
      if (value === undefined) return fields[place];
      fields[place] = Number(value);
      if (place < 2) fields[2] = Math.min(fields[2], daysIn(fields[0], fields[1])); // 31 January and a month is in February
      return this.place(fields);
    };
  });
  Moment.prototype.days = Moment.prototype.weekday = Moment.prototype.day;

  const moment = (value, format) => create(value, format, null);
  moment.utc = (value, format) => create(value, format, 0);
  moment.unix = (seconds) => moment(seconds * 1000);
  Object.defineProperty(globalThis, "moment", { value: moment });
};
