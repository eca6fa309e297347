import { Module } from '@nestjs/common';
import { SearchApiController } from './search-api.controller.js';

@Module({ controllers: [SearchApiController] })
export class SearchApiModule {}
