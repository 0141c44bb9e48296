"""Time: periods, schedules, trading calendars and fills."""
