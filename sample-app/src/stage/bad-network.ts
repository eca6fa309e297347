import type { NextFunction, Request, Response } from 'express';

/** Middleware that cuts a service off, and later loses some of its replies. */
export class BadNetwork {
  cutOff = true;
  readonly counts = { cutOff: 0, received: 0, repliesDropped: 0 };

  readonly middleware = (request: Request, response: Response, next: NextFunction): void => {
    if (this.cutOff) {
      this.counts.cutOff++;
      return void request.socket.destroy();
    }
    if (++this.counts.received % 3 === 0) {
      // The handler runs, and the caller never learns that it did.
      response.end = () => {
        this.counts.repliesDropped++;
        return response.destroy();
      };
    }
    next();
  };
}
